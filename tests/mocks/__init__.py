"""Chat platforms and a model on loopback, for the gateway's tests and the bot libraries'."""
