"""The checks that `solar doctor` has the worker make, because they must run as a real run would."""
