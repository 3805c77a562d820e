"""The scores as a bar chart, in SVG."""

from collections.abc import Mapping
from html import escape

_ROW, _LEFT, _SPAN, _TOP = 28, 130, 460, 44


def draw(scores: Mapping[str, float]) -> str:
    unit, bottom = _SPAN / max(*scores.values(), 1), _TOP + _ROW * len(scores)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _SPAN + 60}" '
        f'height="{bottom + 28}" font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">'
        "Terrace's speed, over that of the faster of ONNX Runtime and OpenVINO</text>",
    ]
    for row, (name, score) in enumerate(scores.items()):
        y, colour = _TOP + row * _ROW, "#2a6fb0" if score >= 1 else "#c0603a"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{score * unit:.0f}" height="19" fill="{colour}"/>',
            f'<text x="{_LEFT + max(score, 1) * unit + 6:.0f}" y="{y + 14}">{score:.2f}</text>',
        ]
    level = _LEFT + unit
    parts += [
        f'<path d="M{level:.0f} {_TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{level:.0f}" y="{bottom + 16}" text-anchor="middle">equal</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
