# Follow no redirect.
s/opts\[:follow_location\] || true/opts[:follow_location] || false/
