"""Solar's own judgement of a run's work: running the task's check, and reaching a verdict."""
