"""From what was asked to what runs: entries, the rule of precedence, the plan, and its fitting."""
