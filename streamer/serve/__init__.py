"""The HTTP side: health, metrics, the subscription API and the web page."""
