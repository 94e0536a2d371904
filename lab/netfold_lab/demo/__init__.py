"""`netfold demo`: a real training job on a small switch, among other jobs, through a crash."""
