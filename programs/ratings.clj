;; Ordinal regression: how does the wait for a table change a diner's rating, from one star to five?
;; ratings.csv is simulated, with cutpoints of -2, -0.8, 0.3 and 1.8, and -0.8 for each ten minutes.
(defquery ratings [wait stars]
  (let [cutpoints (sample (ordered 4 (normal 0 3)))
        per-ten-minutes (sample (normal 0 1))]
    (doseq [[minutes rating] (map vector wait stars)]
      (observe (ordered-logistic (* per-ten-minutes (/ (- minutes 20) 10.0)) cutpoints) (dec rating)))
    {:per-ten-minutes per-ten-minutes :cutpoints cutpoints}))
