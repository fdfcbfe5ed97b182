method: percentile
mixed: false
