site_name: policygrad
site_description: Readable, dependable and fast policy-gradient reinforcement learning
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
extra_css: [style.css]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
plugins:
  - search
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc: {permalink: true}
nav:
  - Start: index.md
  - The course:
      - Overview: course/index.md
      - course/problem.md
      - course/gradient.md
      - course/reinforce.md
      - course/vpg.md
      - course/a2c.md
      - course/trpo.md
      - course/ppo.md
      - course/epg.md
      - course/practice.md
      - course/exercises.md
      - course/solutions.md
      - claims.md
  - Guides:
      - tutorial.md
      - trainer.md
      - settings.md
      - environments.md
      - libraries.md
      - memory.md
      - entities.md
      - normalisation.md
      - extending.md
      - imitation.md
      - runs.md
      - tracking.md
      - serving.md
      - studies.md
      - tuning.md
      - gradient-lab.md
      - scaling.md
      - cli.md
      - troubleshooting.md
      - migrating.md
  - Reference:
      - algorithms.md
      - performance.md
      - results.md
      - architecture.md
      - api.md
