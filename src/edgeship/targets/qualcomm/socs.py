"""The SoCs that `target.soc` can name."""

from dataclasses import dataclass

from edgeship.errors import UserError

HTP_VERSIONS = (68, 69, 73, 75, 79, 81)
DEFAULT_HTP = 73
INCOMPATIBLE_FROM = 73  # it and later HTPs run no binary for one before it


@dataclass(frozen=True)
class Hexagon:
    """What a context binary is compiled for."""

    htp: int
    soc_model: int = 0  # Qualcomm's number for the SoC; 0 stands for any with that HTP


SOCS = {
    "qcm6490": Hexagon(68, 35),
    "qcs6490": Hexagon(68, 35),  # the same die; the provider does not know its own number, 93
    "sa8295": Hexagon(68, 39),
    "sm8450": Hexagon(69, 36),
    "sm8475": Hexagon(69, 42),
    "sm8550": Hexagon(73, 43),
    "sa8255": Hexagon(73, 52),
    "sc8380xp": Hexagon(73, 60),
    "qcs9100": Hexagon(73, 77),
    "sm8650": Hexagon(75, 57),
    "sm8750": Hexagon(79, 69),
    "sm8850": Hexagon(81, 87),
}


# Other names by which Linux's device trees know some of these dies.
IN_DEVICE_TREES = {"sc7280": "qcm6490", "sa8540p": "sa8295", "sa8775p": "qcs9100", "x1e80100": "sc8380xp"}


def unfit_socs(htp: int) -> dict[str, int]:
    """The SoCs that cannot run a binary for this HTP, with their own: an older one, or one across the break at v73."""
    versions = {name: SOCS[IN_DEVICE_TREES.get(name, name)].htp for name in (*SOCS, *IN_DEVICE_TREES)}
    return {name: own for name, own in versions.items() if own < htp or htp < INCOMPATIBLE_FROM <= own}


def hexagon_of(soc: str | None, htp: str | None) -> Hexagon:
    """From the two keys as a user types them, such as SM8650 and v75."""
    versions = {str(version): version for version in HTP_VERSIONS}
    version = None if htp is None else versions.get(htp.lower().removeprefix("v"))
    if htp is not None and version is None:
        raise UserError(f"target.htp is '{htp}', which is no HTP version", f"Set it to one of {', '.join(versions)}.")
    if soc is None:
        return Hexagon(version or DEFAULT_HTP)
    found = SOCS.get(soc.lower())
    if found is None:
        raise UserError(
            f"target.soc is '{soc}', which edgeship does not know",
            f"Set it to one of {', '.join(SOCS)}; or leave it out, and give the SoC's HTP version as target.htp.",
        )
    if version not in (None, found.htp):
        raise UserError(f"{soc} has HTP v{found.htp}, and target.htp is {htp}", "Set only one of the two keys.")
    return found
