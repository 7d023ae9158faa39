"""Where rows come from, and how any dtype becomes numbers or codes."""
