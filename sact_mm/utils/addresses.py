"""Keeping the passwords in network addresses out of what is printed and written."""

import re

MASK = "***"
# One letter before the colon is a Windows drive. ``Path`` turns the two slashes into one, or into a backslash.
_SCHEME = r"(?<![a-z\d+.-])[a-z\d+.-]{2,}:[/\\]{1,2}"
_USER = r"[^\s:/\\]*"
_ADDRESS = re.compile(rf"{_SCHEME}\S*", re.IGNORECASE)
# The group of each pattern is what logs in. A password may hold any character, so it lasts to the word's last @.
_LOGINS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_SCHEME}({_USER}:\S*)@",
        # A password with spaces. Digits that end the word or come before a path are a port.
        rf"{_SCHEME}((?!\[){_USER}:(?!\d*[\s/\\]|\d+[.,:'\")]+\s)[^\s@]+ [^\n@]*)@",
        # A token in place of a user and a password.
        r"://([^\s:/]+)@",
        # With the scheme forgotten or mistyped, only an IP address tells a login from a file's name.
        r"(?<![^\s/'\"])([^\s:/'\"]+:(?![/\\])\S*)@\d+\.\d+\.\d+\.\d+",
    )
]
# Cameras also take parameters in the path. A value lasts to the next parameter, or to the closing punctuation.
_PARAMETER = re.compile(
    r"(?:pass?|passw(?:or)?d|passphrase|pwd?|psw|token|secret|key|auth|credential|sig|signature)="
    r"(.+?)(?=&[\w.-]+=|['\"]?[.,:)]?$)",
    re.IGNORECASE,
)


def hide_passwords(text: str) -> str:
    """Mask the logins and secret parameters of the addresses in a text, which may be one address or a whole message.

    Example:
        >>> hide_passwords("rtmp://me:p#ss@camera/live?token=abc&channel=2 is silent.")
        'rtmp://***@camera/live?token=***&channel=2 is silent.'
    """
    secrets = [login.span(1) for pattern in _LOGINS for login in pattern.finditer(text)]
    for address in _ADDRESS.finditer(text):
        secrets += [parameter.span(1) for parameter in _PARAMETER.finditer(text, *address.span())]
    hidden, position = "", 0
    for start, end in sorted(secrets):
        if start >= position:  # Otherwise it overlaps the one before, and shares its mask.
            hidden += text[position:start] + MASK
        position = max(position, end)
    return hidden + text[position:]
