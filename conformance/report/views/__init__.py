"""Ways to show a report. Text from users and drivers stays text in each."""
