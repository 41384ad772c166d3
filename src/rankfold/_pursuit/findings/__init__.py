"""From the convex split to components, outliers and events, and an audit of them."""
