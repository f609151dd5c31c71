(defquery mixture [lengths]
  (let [share (sample (beta 2 2))
        young (sample (normal 20 10))
        gamma-draw (sample (gamma 3 0.3))
        spread (sample (gamma 3 1))
        adult (+ young gamma-draw)
        dist (mixture [share (- 1 share)] [(normal adult spread) (normal young spread)])]
    (doseq [length lengths]
      (observe dist length))
    {:share share :young young :adult adult :spread spread}))
