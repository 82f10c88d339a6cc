"""What front ends, the pipeline and operations pass to each other: callers, requests, arguments and envelopes."""
