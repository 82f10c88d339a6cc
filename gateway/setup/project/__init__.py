"""Working out a project's `setup`, `check` and `hosts`, for `solar init`."""
