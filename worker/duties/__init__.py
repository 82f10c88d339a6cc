"""The worker's duties, one to a file. Each is a `Duty`, which `worker.lifecycle.duty_loop` runs again and again."""
