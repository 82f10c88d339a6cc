"""A person's consent: asking for it, recording it, spending it and taking it back."""
