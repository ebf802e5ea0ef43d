"""A document as HTML that needs nothing else: MathML, inline SVG and one small script."""
