from policygrad.study.compare.records import Run
from policygrad.study.tuning.trials import Trial, rank_trials


def test_trials_rank_by_progress_then_by_score_then_by_rung_scores():
    worst_to_best = [
        Trial(0, {}, Run(seed=0, error="lost"), [99]),
        Trial(1, {}, Run(seed=1), [50]),
        Trial(2, {}, Run(seed=2), [1, 2]),
        Trial(3, {}, Run(seed=3, score=-5), [9, 9]),
        Trial(4, {}, Run(seed=4, score=0), [-2, -1]),
        Trial(5, {}, Run(seed=5, score=0), [-1, 0]),
    ]
    assert rank_trials(worst_to_best) == worst_to_best[::-1]
