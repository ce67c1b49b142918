"""How the library tells its caller what it is doing."""


class Progress:
    """Says nothing. Subclass it to listen."""

    bars = False
    """Whether installers may draw their own progress bars on standard error."""

    def step(self, text: str) -> None:
        """Something that takes a while has begun."""

    def detail(self, text: str) -> None:
        """What only `-v` shows, such as a solver's own words."""


SILENT = Progress()
