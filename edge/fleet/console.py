"""Check that the installed console answers, and that its broker lets it read. The playbook runs this module:

python -m drone_edge.fleet.console CONSOLE_URL BROKER_URL FOLDER
"""

import ssl
import sys
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from drone_edge.broker import Broker, Tls
from drone_edge.centre.consumer import Consumer
from drone_edge.core.errors import DroneEdgeError

_TIMEOUT_S = 30


def check_page(url: str, certificate: Path) -> None:
    """Raise unless the address has this certificate, which is valid for it, and a page that demands a login."""
    context = ssl.create_default_context(cafile=certificate)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # whichever authority has issued it
    for path, expected in (("/", HTTPStatus.OK), ("/api/operator", HTTPStatus.UNAUTHORIZED)):
        connection = HTTPSConnection(urlsplit(url).netloc, context=context, timeout=_TIMEOUT_S)
        try:
            connection.request("GET", path)
            status = connection.getresponse().status
        except (OSError, HTTPException) as error:
            raise DroneEdgeError(f"the console does not answer at {url}: {error}") from None
        finally:
            connection.close()
        if status != expected:
            raise DroneEdgeError(f"the console answers {url}{path} with {status}, and not {expected.value}")


def check_broker(url: str, folder: Path) -> None:
    """Raise unless the centre's certificate, in `folder`, may read the nodes' messages."""
    tls = Tls(folder / "ca.crt", folder / "centre.crt", folder / "centre.key")
    with Consumer(Broker.parse(url, tls=tls)) as consumer:
        consumer.require_subscription()
        if consumer.fault:
            raise DroneEdgeError(f"the console would get no alerts: {consumer.fault}")


if __name__ == "__main__":
    try:
        check_page(sys.argv[1], Path(sys.argv[3], "https.crt"))
        check_broker(sys.argv[2], Path(sys.argv[3]))
    except DroneEdgeError as problem:
        sys.exit(f"error: {problem}")
