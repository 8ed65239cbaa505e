"""Damage for what a file describes, of the kind that its checksum would otherwise hide from the reader."""

ODD_VALUES = (None, -1, 0, 1, 3, 2**31, 2**70, 1.5, True, "x", (), {}, ["*", "x", 2**40])


def _places(holder):
    for key, x in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(x, dict | list):
            yield from _places(x)


def mutate(nest, chooser):
    """Remove one item from nested dicts and lists, or replace it with an odd value or with another item."""
    places = list(_places(nest))
    holder, key = chooser.choice(places)
    if chooser.random() < 0.1:
        del holder[key]
    else:
        other, at = chooser.choice(places)
        holder[key] = chooser.choice([*ODD_VALUES, *([] if isinstance(other[at], dict | list) else [other[at]] * 4)])
