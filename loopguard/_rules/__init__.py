"""One file a rule, and the engine that orders them. No SQL, no clock and no logging."""
