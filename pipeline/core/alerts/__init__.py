"""Step 3: incidents and events become alerts, by group and by zone."""
