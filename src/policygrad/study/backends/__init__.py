"""Where the runs of a study execute: threads, processes or a cluster."""
