"""Every change to a delivery's state: accept, claim, record, expire."""
