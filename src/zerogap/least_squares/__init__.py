"""Minimise ½Σwᵢ(xᵢ·coef + intercept - yᵢ)² + ½α‖coef‖², and certify it. `routes` is the way in."""
