"""Small general parts: time, ids, text, amounts, limits, errors and files. Nothing here knows of tasks or budgets."""
