(defquery ratings [wait stars]
  (let [cutpoints (sample (ordered 4 (normal 0 3)))
        per-ten-minutes (sample (normal 0 1))]
    (doseq [[minutes rating] (map vector wait stars)]
      (observe (ordered-logistic (* per-ten-minutes (/ (- minutes 20) 10.0)) cutpoints)
               (dec rating)))
    {:per-ten-minutes per-ten-minutes :cutpoints cutpoints}))
