"""Notices texts that would go unread, before any model loads, and says how to use them."""
