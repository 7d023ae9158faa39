"""From a solution to statistics, tests and predictions. Nothing here renders."""
