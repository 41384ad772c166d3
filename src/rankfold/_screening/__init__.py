"""From the convex split to findings: components, flagged cells, events and the audit."""
