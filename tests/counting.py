"""Count the steps of a scan, to test that time is linear without a clock."""


class CountingTransitions:
    """A wrapper of the table's transitions that counts the steps of all cursors."""

    def __init__(self, transitions):
        self.transitions, self.one_by_one, self.steps = transitions, transitions.data, 0
        self.data = self

    def take(self, indices, **options):
        self.steps += len(indices)
        return self.transitions.take(indices, **options)

    def __getitem__(self, index):
        self.steps += 1
        return self.one_by_one[index]
