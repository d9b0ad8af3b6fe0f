"""JSON and XML from users' files, within limits."""

import json
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from ppal.errors import PpalError

MAX_XML_DEPTH = 100


def parse_json(data: bytes, source: object) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise PpalError(f"{source}: not valid JSON: {error}") from error
    except RecursionError as error:
        raise PpalError(f"{source}: nested too deeply to be an annotation file") from error


def objects(value: Any, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise PpalError(f"{what} must be a list of objects")
    return value


def parse_xml(data: bytes, source: object) -> Element:
    """The root element, with no namespaces in the tags."""
    try:
        parser = DefusedXMLParser(target=_Builder())
        parser.feed(data)
        return parser.close()
    except DefusedXmlException as error:
        raise PpalError(f"{source}: XML entities are not expanded; remove their declarations") from error
    except RecursionError as error:
        raise PpalError(f"{source}: nested past the limit of {MAX_XML_DEPTH} levels") from error
    except (ParseError, ValueError, LookupError) as error:
        raise PpalError(f"{source}: not valid XML: {error}") from error


class _Builder(TreeBuilder):
    depth = 0

    def start(self, tag: Any, attributes: Any) -> Element:
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise RecursionError
        return super().start(tag.rpartition("}")[2], attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])
