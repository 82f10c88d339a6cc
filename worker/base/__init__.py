"""The small parts that every step of a run uses: its folder, its output, its failures and its stop switch."""
