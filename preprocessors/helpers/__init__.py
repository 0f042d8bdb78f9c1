"""What several built-ins share. None of it is part of the contract."""
