"""Whether the assumptions hold, and which rows and terms strain them."""
