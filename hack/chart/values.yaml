image: shop:1
hookExitCode: "0"
