"""Any module that follows the Array API."""
