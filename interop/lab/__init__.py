"""What the suites share: a private network, peers, BlindBox's programs and a report."""
