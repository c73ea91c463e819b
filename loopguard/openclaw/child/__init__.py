"""The process that the plugin starts. It makes every decision and words every text."""
