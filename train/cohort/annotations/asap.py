"""Reads ASAP's XML."""

from .xml_outlines import read_xml_outlines

read_asap = read_xml_outlines
