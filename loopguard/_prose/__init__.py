"""All that an operator reads: notices, and the lines of reports."""
