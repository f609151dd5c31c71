;; The cost of an insurance claim, and the insurer's share of it.
(defquery draw-positives []
  (let [severity (+ 0.5 (sample (half-normal 2)))
        damage (sample (gamma severity 0.5))
        delay (sample (exponential (/ 1 severity)))
        prices (sample (inverse-gamma 8 7))
        fees (sample (chi-squared 3))
        lawsuit (min 20 (sample (half-cauchy 0.5)))
        cost (+ (* damage prices) (* 0.1 delay) fees lawsuit)]
    {:cost cost :paid (* cost (sample (beta severity 2)))}))
