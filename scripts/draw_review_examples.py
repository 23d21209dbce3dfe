"""Draw the worked examples of the shipped questionnaires into annotation/examples."""

from dataclasses import replace
from unittest.mock import patch

from cfvision.config.presets import shipped
from cfvision.data.datasets import portraits

HAIR = ("#23201f", "#54382a", "#e8c766", "#b9b9bd")  # The portraits' own palette has no blond or light gray.
BLACK, BROWN, BLOND, GRAY = 0.1, 0.3, 0.6, 0.9
# Each original as (male, long hair, smile, glasses, skin, hair colour), and what its edit changes.
EXAMPLES = [
    ((0, 1, 0.8, 0, 0.55, BLACK), {"male": 1}),
    ((1, 0, -0.6, 0, 0.2, BLOND), {"male": 0}),
    ((0, 1, 0.7, 1, 0.9, BLACK), {}),
    ((0, 1, 0.8, 0, 0.1, BLOND), {"male": 1, "hair_colour": BROWN}),
    ((1, 0, -0.5, 1, 0.75, GRAY), {"male": 0}),
    ((0, 0, 0.9, 0, 0.4, BROWN), {"male": 1, "smile": -0.7}),
    ((1, 1, -0.7, 0, 0.9, BLACK), {"male": 0, "smile": 0.5}),
    ((0, 0, 0.7, 0, 0.2, BROWN), {"male": 1, "hair_colour": GRAY, "glasses": 1}),
    ((1, 0, 0.8, 0, 0.55, BROWN), {"long_hair": 1}),
]


def main() -> None:
    for number, ((male, long_hair, smile, glasses, skin, hair), change) in enumerate(EXAMPLES, 1):
        dress = number * 0.37 % 1
        look = portraits.Look(
            male, long_hair, smile, glasses, number % 2, skin, hair, dress, 1 - dress, dress, 0.5, 0.8
        )
        for side, shown in {"original": look, "edited": replace(look, **change)}.items():
            with patch.object(portraits, "HAIR", HAIR):
                image = portraits.draw(shown, 256).quantize(128)
            image.save(shipped("annotation") / "examples" / f"{number}-{side}.png", optimize=True)


if __name__ == "__main__":
    main()
