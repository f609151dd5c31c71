;; Five masses joined by springs of unknown stiffness. `links` has a row for each spring.
(defquery springs [links force measured]
  (let [stiffness (repeatedly (count links) #(exp (sample (normal 0 0.3))))
        system (mmul (transpose links) (mmul (diagonal-matrix stiffness) links))
        shifts (solve system force)]
    (doseq [[shift reading] (map vector shifts measured)]
      (observe (normal shift 0.3) reading))
    {:energy (dot force shifts) :log-det (log (det system))}))
