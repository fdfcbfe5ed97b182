method: minmax
mixed: false
