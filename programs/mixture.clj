;; A mixture of two normals: the lengths of young and adult fish. A positive gap keeps the labels from swapping.
;; mixture.csv is simulated, with means of 20 and 32, a spread of 3, and 35% adults.
(defquery mixture [lengths]
  (let [share (sample (beta 2 2))
        young (sample (normal 20 10))
        adult (+ young (sample (gamma 3 0.3)))
        spread (sample (gamma 3 1))]
    (doseq [length lengths]
      (observe (normal (if (sample (flip share)) adult young) spread) length))
    {:share share :young young :adult adult :spread spread}))
