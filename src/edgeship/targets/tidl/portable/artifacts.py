"""What TI's compiler has to leave on disk. Its two text files appear before any work, so alone they prove nothing."""

from pathlib import Path


def subgraphs(folder: Path) -> list[list[int]] | None:
    """The node indices in each subgraph, or None if allowedNode.txt is missing or cut short."""
    try:
        count, *numbers = map(int, (folder / "allowedNode.txt").read_text().split())
    except (OSError, ValueError):
        return None
    groups: list[list[int]] = []
    start = 0
    while len(groups) < count:
        if start >= len(numbers) or not 0 < numbers[start] < len(numbers) - start:
            return None
        groups.append(numbers[start + 1 : start + 1 + numbers[start]])
        start += 1 + numbers[start]
    return groups


def shortfall(folder: Path) -> str | None:
    groups = subgraphs(folder)
    if groups is None or not (folder / "onnxrtMetaData.txt").is_file():
        return "allowedNode.txt or onnxrtMetaData.txt is missing or cut short"
    if not groups:
        return "no node is on the accelerator"
    for suffix in ("_tidl_net.bin", "_tidl_io_1.bin"):
        if (found := sum(path.stat().st_size > 0 for path in folder.glob(f"*{suffix}"))) < len(groups):
            return f"there are {found} *{suffix} files for {len(groups)} subgraphs"
    return None
