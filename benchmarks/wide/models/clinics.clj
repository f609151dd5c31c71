;; A hierarchical logistic model: the cures among 40 patients at each clinic.
(defquery clinics [cures]
  (let [centre (sample (normal 0 1.5))
        spread (sample (half-normal 1))
        effects (mapv (fn [cured]
                        (let [effect (sample (normal centre spread))]
                          (observe (binomial 40 (/ 1 (+ 1 (exp (- effect))))) cured)
                          effect))
                      cures)]
    {:centre centre :spread spread :effects effects}))
