"""What each SDEWAN CNF pod says about itself, gathered into one CNFStatus."""
