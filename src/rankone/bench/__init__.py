"""Cases, timing, the machine's limits, tables and plots."""
