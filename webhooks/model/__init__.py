"""The words of the manual as values and rules: event, delivery, outcome, state, retry. No input or output."""
